# An R formula in the command's notation. The two mostly agree, and the command refuses what it
# does not know. This file deals with what is spelt differently or would mean something else.

formula_text <- function(formula) {
  if (is.character(formula) && length(formula) == 1) return(formula)
  if (!inherits(formula, "formula") || length(formula) != 3) {
    refuse_formula("Give a formula with an outcome, such as y ~ x.")
  }
  expression_text(as.call(as.list(formula)), formula)
}

# deparse() knows where brackets go, but it rounds numbers, and escapes names and text by locale.
# So it gets a placeholder for each of those, and their exact text is put back afterwards.
expression_text <- function(expression, formula) {
  words <- character()
  hide <- function(node) {
    if (is.call(node)) return(map_leaves(node, hide))
    if (is.numeric(node) && length(node) == 1 && isTRUE(node < 0)) return(call("-", hide(-node)))
    words[length(words) + 1] <<- leaf_text(node)
    as.name(sprintf(".leaf%d.", length(words)))
  }
  hidden <- hide(translate(expression, environment(formula)))
  text <- paste(trimws(deparse(hidden, width.cutoff = 500)), collapse = " ")
  places <- gregexpr("\\.leaf[0-9]+\\.", text)
  numbers <- as.integer(gsub("[^0-9]", "", regmatches(text, places)[[1]]))
  regmatches(text, places) <- list(words[numbers])
  text
}

# Applies `f` to a call's arguments. A long sum is walked in a loop, as recursion would overflow.
map_leaves <- function(node, f) {
  summands <- list()
  while (is.call(node) && identical(node[[1]], quote(`+`)) && length(node) == 3) {
    summands <- c(list(node[[3]]), summands)
    node <- node[[2]]
  }
  if (!length(summands)) return(as.call(c(node[[1]], lapply(as.list(node)[-1], f))))
  Reduce(function(sum, summand) call("+", sum, f(summand)), summands, f(node))
}

leaf_text <- function(leaf) {
  if (is.name(leaf)) {
    name <- enc2utf8(as.character(leaf))
    is_plain <- !grepl("[^A-Za-z0-9._]", name, perl = TRUE) && make.names(name) == name
    return(if (is_plain) name else quoted(name, "`"))
  }
  if (identical(leaf, NA) || identical(leaf, NA_real_)) return("NA")
  if (!is.atomic(leaf) || !length(leaf) || anyNA(leaf)) {
    refuse_formula("A formula cannot hold ", deparse(leaf)[1], ".")
  }
  text <- if (is.numeric(leaf)) {
    number_text(leaf)
  } else if (is.logical(leaf)) {
    as.character(leaf)
  } else if (inherits(leaf, "Date")) {
    sprintf("as.Date('%s')", format(leaf))
  } else {
    vapply(enc2utf8(as.character(leaf)), quoted, "", c("'", "\""))
  }
  if (length(text) == 1) text else paste0("c(", paste(text, collapse = ", "), ")")
}

quoted <- function(text, marks) {
  mark <- Find(function(mark) !grepl(mark, text, fixed = TRUE), marks)
  if (is.null(mark)) refuse_formula("A formula cannot quote ", text, ". Rename it.")
  paste0(mark, text, mark)
}

# Among terms, %in% nests them. Within a function or the outcome, it asks for membership.
translate <- function(node, env, among_terms = FALSE) {
  if (!is.call(node)) return(node)
  if (is.call(node[[1]]) && identical(node[[1]][[1]], quote(`::`))) node[[1]] <- node[[1]][[3]]
  name <- deparse(node[[1]])[1]
  if (among_terms && name == "%in%") node[[1]] <- quote(`:`)
  among_terms <- among_terms && name %in% c("+", "-", "*", "/", ":", "^", "(", "%in%")
  switch(name,
    `~` = call("~", translate(node[[2]], env), translate(node[[3]], env, among_terms = TRUE)),
    cut = translate_cut(node, env),
    factor = translate_factor(node, env),
    relevel = translate_relevel(node, env),
    ns = translate_ns(node, env),
    map_leaves(node, function(argument) translate(argument, env, among_terms))
  )
}

# A call's column `x`, and its other arguments evaluated, as R would, where the formula was written.
arguments_of <- function(node, env, signature) {
  matched <- tryCatch(match.call(signature, node), error = function(error) {
    known <- paste(names(formals(signature)), collapse = ", ")
    refuse_formula(deparse(node[[1]]), "() takes only these arguments here: ", known, ".")
  })
  given <- as.list(matched)[-1]
  c(list(x = translate(given$x, env)), lapply(given[names(given) != "x"], eval, env))
}

as_list <- function(values) if (length(values)) as.call(c(quote(c), as.list(unname(values))))

call_with <- function(name, ...) as.call(c(as.name(name), Filter(Negate(is.null), list(...))))

# R drops the rows outside the outer breaks, where the command's outer bands are open.
translate_cut <- function(node, env) {
  given <- arguments_of(node, env, function(x, breaks, ..., right) NULL)
  edges <- sort(given$breaks)
  is_plain <- all(names(given) %in% c("x", "breaks", "right"))
  if (!is_plain || !identical(range(edges, 0), c(-Inf, Inf))) {
    refuse_formula(
      "cut() takes only breaks and `right`, and the breaks must cover every value, as in ",
      "cut(age, c(-Inf, 40, 60, Inf)). To leave rows out, use `where`."
    )
  }
  right <- if (!isFALSE(given$right)) TRUE
  call_with("cut", given$x, as_list(edges[is.finite(edges)]), right = right)
}

translate_factor <- function(node, env) {
  given <- arguments_of(node, env, function(x, levels) NULL)
  call_with("factor", given$x, levels = as_list(given$levels))
}

translate_relevel <- function(node, env) {
  given <- arguments_of(node, env, function(x, ref) NULL)
  if (!is.character(given$ref)) {
    refuse_formula("Give relevel() the level's name in quotes, and not its position.")
  }
  is_factor <- is.call(given$x) && deparse(given$x[[1]]) %in% c("factor", "as.factor", "C")
  inner <- if (is_factor) given$x else call("factor", given$x)
  inner$ref <- given$ref
  inner
}

translate_ns <- function(node, env) {
  given <- arguments_of(node, env, function(x, df, knots, Boundary.knots) NULL)
  df <- if (is.null(given$knots)) given$df
  call_with(
    "ns", given$x, df,
    knots = as_list(sort(given$knots)), boundary = as_list(sort(given$Boundary.knots))
  )
}

refuse_formula <- function(...) refuse(..., reason = "bad_formula")
