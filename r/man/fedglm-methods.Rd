\name{fedglm-methods}
\alias{fedglm-methods}
\alias{anova.fedglm}
\alias{confint.fedglm}
\alias{logLik.fedglm}
\alias{nobs.fedglm}
\alias{predict.fedglm}
\alias{print.fedglm}
\alias{print.summary.fedglm}
\alias{summary.fedglm}
\alias{tidy}
\alias{tidy.fedglm}
\alias{vcov.fedglm}
\title{Methods for a fit}
\description{
  These need no connection to the study. \code{coef}, \code{deviance}, \code{df.residual},
  \code{AIC} and \code{BIC} work too. \code{fitted} and \code{residuals} are errors, since the rows
  stay at their sites.
}
\usage{
\method{anova}{fedglm}(object, ..., test = NULL)
\method{confint}{fedglm}(object, parm, level = 0.95, ...)
\method{logLik}{fedglm}(object, ...)
\method{nobs}{fedglm}(object, ...)
\method{predict}{fedglm}(object, newdata, type = c("link", "response"),
        site = NULL, se.fit = FALSE, interval = "none", ...)
\method{summary}{fedglm}(object, ...)
\method{tidy}{fedglm}(x, conf.int = FALSE, conf.level = 0.95,
     exponentiate = FALSE, ...)
\method{vcov}{fedglm}(object, complete = TRUE, ...)
}
\arguments{
  \item{object, x}{A fit from \code{\link{fedglm}}.}
  \item{\dots}{For \code{anova}, further fits. For \code{predict}, options of
    \command{fedglm predict}.}
  \item{test}{\code{"Chisq"}, \code{"LRT"} and \code{"F"} are accepted, but the fits decide which
    test is used. The table's heading names it.}
  \item{parm}{The coefficients, by name or position. The default is all.}
  \item{level, conf.level}{The confidence level.}
  \item{newdata}{A data frame, or the path of a table.}
  \item{type}{The linear predictor, or the mean.}
  \item{site}{Whose effect to use, if the model has a \code{site()} term.}
  \item{se.fit, interval}{Only the defaults are accepted.}
  \item{conf.int}{Whether to add intervals.}
  \item{exponentiate}{Whether to give estimates and intervals as ratios.}
  \item{complete}{Whether aliased coefficients get a row and a column of \code{NA}.}
}
\details{
  Intervals are Wald's, with Student's t where the dispersion is estimated. \code{anova} of one fit
  gives a Wald test of each term given all the others. Of several nested fits, it tests each against
  the one before.
}
\value{As for a fit of \code{\link{glm}}. \code{tidy} gives a data frame.}
