\name{fedglm_command}
\alias{fedglm_command}
\title{Run any fedglm command that answers in JSON}
\description{
  The package looks for \command{fedglm} on the \env{PATH}. To name another program, set
  \code{options(fedglm.command = "path/to/fedglm")}, or \code{c("python", "-m", "fedglm")}.
}
\usage{
fedglm_command(command, arguments = character(), ...)
}
\arguments{
  \item{command}{Such as \code{"studies"}, \code{"describe"} or \code{"jobs"}.}
  \item{arguments}{Its arguments other than options.}
  \item{\dots}{Its options. \code{max_rounds = 5} means \option{--max-rounds 5}, \code{TRUE} gives
    a flag, and a vector is joined by commas.}
}
\value{The command's JSON as a list. Errors are as for \code{\link{fedglm}}.}
\examples{
\dontrun{
fedglm_command("describe", "heart", dir = "~/analyst")
}
}
