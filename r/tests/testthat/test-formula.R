test_that("formulas keep their meaning", {
  knots <- c(0.1 + 0.2, -2)
  expect_equal(
    formula_text(y ~ splines::ns(x, knots = knots, Boundary.knots = c(-5, 9L))),
    "y ~ ns(x, knots = c(-2, 0.30000000000000004), boundary = c(-5, 9))"
  )
  expect_equal(formula_text(y ~ ns(x, df = 4) + a %in% b - 1), "y ~ ns(x, 4) + a:b - 1")
  expect_equal(
    formula_text(survival::Surv(t, `is dead`) ~ x + strata(site()) + (1 | g)),
    "Surv(t, `is dead`) ~ x + strata(site()) + (1 | g)"
  )
  expect_equal(
    formula_text(y ~ relevel(factor(x, levels = c("it's", "\u00e9\\1")), ref = "it's")),
    "y ~ factor(x, levels = c(\"it's\", '\u00e9\\1'), ref = \"it's\")"
  )
  expect_equal(
    formula_text(y %in% 1:2 ~ I(ifelse(`NA` %in% c(1, -2), NA, x))),
    "y %in% 1:2 ~ I(ifelse(`NA` %in% c(1, -2), NA, x))"
  )
  wide <- paste0("x", 1:3000)
  expect_equal(formula_text(reformulate(wide, "y")), paste("y ~", paste(wide, collapse = " + ")))
})

test_that("what would mean something else is refused", {
  for (formula in c(y ~ cut(x, c(40, 60)), y ~ relevel(x, 2), y ~ factor(x, labels = "a"))) {
    expect_error(formula_text(formula), class = "fedglm_bad_formula")
  }
})

test_that("options become the command's words", {
  options <- list(
    firth = TRUE, robust = FALSE, max_bytes = 1e9, event = TRUE, rules = FALSE, dir = NULL,
    complete = c("a", "b"), offset = ~ log(t), mapping = c(a = "a.toml", b = "b.toml")
  )
  expect_equal(option_words(options), c(
    "--firth", "--max-bytes=1000000000", "--event=TRUE", "--rules=off", "--complete=a,b",
    "--offset=log(t)", "--mapping=a=a.toml", "--mapping=b=b.toml"
  ))
  expect_error(option_words(list(weights = 1:9)), "names a column")
})

test_that("coefficients get R's names", {
  expect_equal(
    r_names(c("C(stage)[T.2]:I(age**2)", "band[[0,5]]", "ns(x, knots=[1, 2])1:sex[T.male]")),
    c("factor(stage)2:I(age^2)", "band[0,5]", "ns(x, knots=[1, 2])1:sexmale")
  )
  expect_equal(
    r_names(
      c("a b", "log(a b (g))", "I(a b**2):g[T.x a b]", "c+[T.x]:a b"),
      "y ~ `a b` + log(`a b (g)`) + I(`a b`**2):g + `c+`:`a b`"
    ),
    c("`a b`", "log(`a b (g)`)", "I(`a b`^2):gx a b", "`c+`x:`a b`")
  )
})
