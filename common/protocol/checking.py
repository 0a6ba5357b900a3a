"""A job's model and method, which each party works out from the signed job for itself."""

from fedglm.common.errors import unsupported
from fedglm.common.protocol.handshake import check_request, choose_method, is_vertical
from fedglm.common.protocol.offered import expand_offered
from fedglm.common.protocol.validating import check_standardising, check_validation, model_in
from fedglm.protos.attempt_pb2 import Hello, Plan
from fedglm.protos.job_pb2 import Job
from fedglm.protos.model_pb2 import Model


def model_and_method(job: Job, plan: Plan, hellos: list[Hello]) -> tuple[Model, str]:
    """The model is expanded. Raises for any fault that shows without reading a row."""
    written, linked = model_in(job), is_vertical(hellos)
    if written is None:
        raise unsupported("This task is unknown. Upgrade fedglm.")
    model = expand_offered(written, plan.columns, [each.site for each in hellos])
    if not job.HasField("fit"):
        check_validation(job, model, linked)
        return model, "newton"
    method = choose_method(job.fit, model, hellos, plan.columns)
    check_request(job.fit, model)
    if job.fit.max_bytes:
        raise unsupported("A budget of bytes applies only to the method 'peer'.")
    if job.fit.exposure:
        check_standardising(job.fit, model, linked)
    return model, method
