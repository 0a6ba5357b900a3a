skip_without_command()

test_that("every method of a logistic fit agrees with glm", {
  formula <- died ~ age + stage + town + smoker + factor(grade)
  ours <- fedglm_local(formula, sites, binomial)
  theirs <- exact_glm(formula, binomial, people)
  expect_same_fit(ours, theirs)
  expect_same(coef(summary(ours)), coef(summary(theirs)))
  expect_same(confint(ours, level = 0.9), confint.default(theirs, level = 0.9))
  for (figure in c(nobs, BIC, deviance, df.residual)) expect_same(figure(ours), figure(theirs))
  expect_equal(ours$result$sites$site, names(sites))
  expect_output(print(ours), "Event: dead.*stagelow.*Rows: 810")
  expect_output(print(summary(ours)), "Pr(>|z|)", fixed = TRUE)

  ratios <- tidy(ours, conf.int = TRUE, exponentiate = TRUE)
  expect_equal(ratios$term, names(coef(theirs)))
  expect_same(ratios$conf.high, unname(exp(confint.default(theirs)[, 2])))
  expect_same(ratios$p.value, unname(coef(summary(theirs))[, 4]))

  stored <- unserialize(serialize(ours, NULL))
  rows <- people[25:35, ]
  expect_same(predict(stored, rows), predict(theirs, rows))
  expect_same(predict(stored, rows[1, ], "response"), predict(theirs, rows[1, ], "response"))

  smaller <- update(ours, . ~ . - town)
  expected <- anova(update(theirs, . ~ . - town), theirs, test = "LRT")
  expect_same(unname(as.matrix(anova(smaller, ours))), unname(as.matrix(expected)))
  expect_same(anova(ours)["age", "Chisq"], coef(summary(theirs))["age", "z value"]^2)
})

test_that("a Gaussian fit uses Student's t, and keeps an aliased term as NA", {
  both <- lapply(sites, function(site) cbind(site, months = site$years * 12))
  formula <- log(`length of stay`) ~ years + months + age * smoker
  ours <- fedglm_local(formula, both, gaussian, weights = ~grade)
  theirs <- lm(formula, do.call(rbind, both), weights = grade)
  expect_same_fit(ours, theirs)
  expect_same(coef(summary(ours)), coef(summary(theirs)))
  expect_same(confint(ours, "age", 0.99), confint(theirs, "age", 0.99))
})

test_that("a link, a cohort by date and clusters pass through", {
  skip_if_not_installed("sandwich")
  ours <- fedglm_local(
    died ~ age + relevel(stage, "high"), sites, binomial("probit"),
    where = "seen >= DATE '2020-06-01' AND town <> 'Z\u00fcrich'", cluster = "ward"
  )
  cohort <- subset(people, seen >= as.Date("2020-06-01") & town != "Z\u00fcrich")
  theirs <- exact_glm(died ~ age + relevel(stage, "high"), binomial("probit"), cohort)
  expect_same(unname(coef(ours)), unname(coef(theirs)))
  expect_same(unname(vcov(ours)), unname(sandwich::vcovCL(theirs, cohort$ward)))
})

test_that("offsets, bands, splines and expressions mean what they do in R", {
  edges <- c(-Inf, 2, Inf)
  formula <- visits ~ cut(grade, edges) + cut(ward, c(-Inf, 20, Inf), right = FALSE) +
    splines::ns(age, knots = c(55, 65), Boundary.knots = c(40, 80)) +
    I(years^2) + I(town %in% c("NA", "Z\u00fcrich")) + offset(log(years))
  ours <- fedglm_local(formula, sites, poisson)
  expect_same_fit(ours, exact_glm(formula, poisson, people), ignore_attr = TRUE)
})

test_that("linked data frames are matched by their id", {
  whole <- cbind(na.omit(people), id = sprintf("%04d", 1:810))
  parts <- list(whole[c("id", "years", "age")], whole[810:1, c("id", "stage", "time")])
  ours <- fedglm_local(years ~ age + stage + time, parts, gaussian, id = "id")
  expect_same(coef(ours), coef(lm(years ~ age + stage + time, whole)))
})

test_that("a Cox model agrees with coxph", {
  skip_if_not_installed("survival")
  strata <- survival::strata
  formula <- survival::Surv(time, died == "dead") ~ age + stage
  ours <- fedglm_local(update(formula, ~ . + strata(site())), sites)
  pooled <- cbind(droplevels(people), site = rep(1:3, each = 300))
  theirs <- survival::coxph(update(formula, ~ . + strata(site)), pooled)
  expect_same_fit(ours, theirs)
  expect_same(BIC(ours), BIC(theirs))
  expect_output(print(summary(ours)), "stagelow")
})

test_that("a random intercept agrees with lme", {
  skip_if_not_installed("nlme")
  ours <- fedglm_local(visits ~ age + (1 | ward), sites, gaussian)
  theirs <- nlme::lme(visits ~ age, people, ~ 1 | ward, na.action = na.omit)
  expect_equal(coef(ours), nlme::fixef(theirs), tolerance = 1e-5)
  expect_output(print(ours), "SD of the random intercept")
})

test_that("a definition and Firth's correction pass through", {
  definition <- tempfile(fileext = ".toml")
  writeLines(c(
    "version = 1", "name = 'study'",
    "[columns.died]", "type = 'category'", "levels = ['dead', 'alive']"
  ), definition)
  ours <- fedglm_local(died ~ 1, sites, definition = definition, firth = TRUE)
  # With only an intercept, the correction adds a half to each count.
  counts <- table(people$died) + 0.5
  expect_same(unname(coef(ours)), log(counts[["alive"]] / counts[["dead"]]))
})
