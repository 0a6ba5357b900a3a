library(testthat)
library(fedglm)

test_check("fedglm")
