# The methods of a fitted model. Each arranges figures that the command worked out.
# coef(), deviance(), df.residual(), AIC(), BIC() and update() work through their defaults.

nobs.fedglm <- function(object, ...) object$result[["n"]]

vcov.fedglm <- function(object, complete = TRUE, ...) {
  terms <- names(object$coefficients)
  values <- object$result$covariance
  if (is.null(values)) refuse("This fit has no covariance.", reason = "unsupported")
  kept <- complete | !is.na(object$coefficients)
  matrix(values, length(terms), dimnames = list(terms, terms))[kept, kept, drop = FALSE]
}

logLik.fedglm <- function(object, ...) {
  value <- object$result$log_likelihood
  if (is.null(value)) refuse("This fit has no log-likelihood.", reason = "unsupported")
  # The AIC says how many parameters the command counted. For coxph, R's BIC counts events.
  size <- if (object$result$family == "cox") object$result$events else nobs(object)
  structure(value, df = round(object$aic / 2 + value), nobs = size, class = "logLik")
}

confint.fedglm <- function(object, parm, level = 0.95, ...) {
  rows <- ask_about("intervals", list(object), level = level)$terms
  ends <- paste(format(50 + c(-50, 50) * level, trim = TRUE, digits = 3, scientific = FALSE), "%")
  limits <- cbind(as.numeric(rows$ci_low), as.numeric(rows$ci_high))
  dimnames(limits) <- list(names(object$coefficients), ends)
  if (missing(parm)) return(limits)
  unknown <- if (is.character(parm)) setdiff(parm, rownames(limits)) else parm[parm > nrow(limits)]
  if (length(unknown)) refuse("The fit has no coefficient ", toString(unknown), ".")
  limits[parm, , drop = FALSE]
}

# The defaults would give NULL, whose sum of squares is 0.
fitted.fedglm <- residuals.fedglm <- function(object, ...) {
  refuse("The fitted rows stay at their sites. Use predict() on your own.", reason = "unsupported")
}

predict.fedglm <- function(object, newdata, type = c("link", "response"), site = NULL,
                           se.fit = FALSE, interval = "none", ...) {
  type <- match.arg(type)
  if (missing(newdata)) refuse("The fitted rows stay at their sites, so give `newdata`.")
  if (!isFALSE(se.fit) || !identical(interval, "none")) {
    refuse("Predictions have no standard errors or intervals.", reason = "unsupported")
  }
  folder <- new_folder()
  on.exit(unlink(folder, recursive = TRUE))
  files <- c(model_path(object, folder), table_files(list(newdata), folder))
  rows <- fedglm_command("predict", files, site = site, ...)
  values <- as.numeric(if (type == "link") rows$linear_predictor else rows$prediction)
  stats::setNames(values, rownames(newdata))
}

anova.fedglm <- function(object, ..., test = NULL) {
  fits <- list(object, ...)
  if (!all(vapply(fits, inherits, TRUE, "fedglm"))) refuse("anova() compares fits of fedglm.")
  if (!is.null(test) && !test %in% c("Chisq", "LRT", "F")) {
    refuse("There is no ", test, " test. The fits decide which is used.", reason = "unsupported")
  }
  if (length(fits) == 1) term_tests(object) else comparisons(fits)
}

term_tests <- function(fit) {
  tests <- ask_about("effects", list(fit))$term_tests
  if (!length(tests)) refuse("This fit has no term that can be tested.", reason = "unsupported")
  table <- test_columns(tests)
  rownames(table) <- r_names(tests$term, fit$result$formula)
  as_anova(table, "Wald tests of each term, given all the others\n")
}

comparisons <- function(fits) {
  compare <- function(one, other) as.data.frame(ask_about("compare", list(one, other)))
  tests <- do.call(rbind, Map(compare, fits[-length(fits)], fits[-1]))
  figure <- function(name) vapply(fits, function(fit) as.numeric(c(fit[[name]], NA)[1]), 0)
  table <- data.frame(
    `Resid. Df` = figure("df.residual"), `Resid. Dev` = figure("deviance"),
    rbind(NA, test_columns(tests)),
    check.names = FALSE, row.names = NULL
  )
  kinds <- c(chi2 = "Likelihood-ratio", F = "F", wald = "Wald", wald_F = "Wald")[tests$test]
  formulas <- vapply(fits, function(fit) fit$result$formula, "")
  as_anova(table, c(
    paste(paste(unique(kinds), collapse = " and "), "tests of each model against the one before\n"),
    paste0("Model ", seq_along(fits), ": ", formulas)
  ))
}

test_columns <- function(tests) {
  names <- if (endsWith(tests$test[1], "F")) c("F", "Pr(>F)") else c("Chisq", "Pr(>Chi)")
  stats::setNames(data.frame(tests$df, tests$statistic, tests$p_value), c("Df", names))
}

as_anova <- function(table, heading) {
  structure(table, heading = heading, class = c("anova", "data.frame"))
}

tidy.fedglm <- function(x, conf.int = FALSE, conf.level = 0.95, exponentiate = FALSE, ...) {
  table <- data.frame(names(x$coefficients), unname(coefficient_table(x)))
  names(table) <- c("term", "estimate", "std.error", "statistic", "p.value")
  if (conf.int) table[c("conf.low", "conf.high")] <- confint(x, level = conf.level)
  if (exponentiate) {
    effects <- intersect(c("estimate", "conf.low", "conf.high"), names(table))
    table[effects] <- exp(table[effects])
  }
  table
}

coefficient_table <- function(fit) {
  figures <- fit$result$terms[c("estimate", "std_error", "z", "p_value")]
  letter <- if (is.null(fit$result$dispersion)) "z" else "t"
  titles <- c("Estimate", "Std. Error", paste(letter, "value"), sprintf("Pr(>|%s|)", letter))
  matrix(as.numeric(unlist(figures)), ncol = 4, dimnames = list(names(fit$coefficients), titles))
}
