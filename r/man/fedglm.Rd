\name{fedglm}
\alias{fedglm}
\alias{fedglm_local}
\alias{fedglm_result}
\title{Fit a model to a study, or to local tables}
\description{
  \code{fedglm} fits a model to a study whose tables stay at their sites. \code{fedglm_local} runs
  the same service on this machine, with a site for each table. \code{fedglm_result} waits for an
  earlier job, such as one that was held and has since been approved.
}
\usage{
fedglm(formula, study, family = NULL, ..., dir = NULL, report = NULL,
       save = NULL, detach = FALSE)
fedglm_local(formula, data, family = NULL, ..., save = NULL)
fedglm_result(job_id, dir = NULL, report = NULL, save = NULL)
}
\arguments{
  \item{formula}{An R formula, or a string in the command's own notation.}
  \item{study}{The name of a study that its sites have shared with you.}
  \item{data}{A list with a data frame or a path for each site. Its names, if any, name the sites.}
  \item{family}{A family as for \code{\link{glm}}, or one of the command's names, such as
    \code{"negative_binomial"}. Unlike in \code{glm}, the default is binomial.}
  \item{\dots}{Any option of \command{fedglm fit} or \command{fedglm simulate}, such as
    \code{where = "age >= 65"}, \code{firth = TRUE} or \code{weights = "n"}.}
  \item{dir}{The analyst's folder. The default is the environment variable \env{FEDGLM_DIR}.}
  \item{report}{A path for the HTML report.}
  \item{save}{A path for the model file.}
  \item{detach}{Whether to return the job's id without waiting.}
  \item{job_id}{A job's id, or its first few characters.}
}
\value{
  An object of class \code{fedglm}, with the methods of \code{\link{fedglm-methods}}. Its element
  \code{result} holds the command's whole answer.
}
\section{Errors}{
  An error has the classes \code{fedglm_error} and \code{fedglm_} followed by its reason, such as
  \code{fedglm_held}, and the elements \code{reason}, \code{site} and \code{job_id}. A fit that did
  not converge is returned with a warning of the class \code{fedglm_not_converged}.
}
\examples{
if (nzchar(Sys.which("fedglm"))) {
  sites <- split(infert, rep_len(c("north", "south"), nrow(infert)))
  summary(fedglm_local(case ~ age + spontaneous, sites))
}
}
