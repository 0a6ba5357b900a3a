# Printing a fit and its summary.

print.fedglm <- function(x, digits = max(3, getOption("digits") - 3), ...) {
  print_model(x$result)
  print(x$coefficients, digits = digits)
  print_figures(x$result, digits)
  invisible(x)
}

summary.fedglm <- function(object, ...) {
  table <- coefficient_table(object)
  aliased <- is.na(object$coefficients)
  parts <- list(
    coefficients = table[!aliased, , drop = FALSE], aliased = aliased,
    dispersion = c(object$result$dispersion, 1)[1], result = object$result
  )
  structure(parts, class = "summary.fedglm")
}

print.summary.fedglm <- function(x, digits = max(3, getOption("digits") - 3), ...) {
  print_model(x$result)
  stats::printCoefmat(x$coefficients, digits = digits, ...)
  if (any(x$aliased)) {
    cat("Not defined because of singularities: ", toString(names(which(x$aliased))), "\n", sep = "")
  }
  print_figures(x$result, digits)
  invisible(x)
}

print_model <- function(result) {
  print_lines(list(
    Formula = result$formula, Family = paste0(result$family, ", link ", result$link),
    Event = result[["event"]], Where = result$where, Sites = toString(result$sites$site),
    Method = paste0(result$method, if (!result$converged) ", which did NOT converge"),
    Correction = if (isTRUE(result$firth)) "Firth's",
    `Standard errors` = if (result$robust) {
      paste(c("robust", result[["cluster"]]), collapse = ", clustered by ")
    }
  ))
  cat("\nCoefficients:\n")
}

print_figures <- function(result, digits) {
  keys <- c(
    Rows = "n", `Left out for missing values` = "incomplete", Events = "events",
    Clusters = "clusters", `Null deviance` = "null_deviance", `Residual deviance` = "deviance",
    `Residual df` = "df_resid", AIC = "aic", Dispersion = "dispersion", Theta = "theta",
    `SD of the random intercept` = "random_std_dev", `Ridge penalty` = "l2",
    `Lasso penalty` = "l1", `Rounding, in standard errors` = "precision"
  )
  figures <- Filter(function(value) isTRUE(value != 0), lapply(keys, function(key) result[[key]]))
  cat("\n")
  print_lines(lapply(figures, format, digits = digits + 1))
  for (cause in as.list(result$held)$message) print_lines(list(`Needs approval` = cause))
}

print_lines <- function(values) {
  values <- unlist(values)
  cat(paste0(names(values), ": ", values, "\n"), sep = "")
}
