# R's estimates and standard errors for benchmarks/terms.py, which runs this with a folder of the
# tables. Names are Credo's. A fitted curve is given at some of the rows, counted from 0.
suppressMessages({library(mgcv); library(nlme); library(splines)})
folder <- commandArgs(TRUE)[1]
table <- function(name) read.csv(file.path(folder, paste0(name, ".csv")), stringsAsFactors = TRUE)
figures <- function(estimates, errors, names) setNames(Map(c, unname(estimates), unname(errors)), names)
along <- function(name, estimates, errors) {
  at <- round(seq(1, length(estimates), length.out = 12))
  figures(estimates[at], errors[at], sprintf("%s[%d]", name, at - 1))
}
smooth <- function(formula, rows, ...) {
  found <- predict(gam(formula, data = rows, method = "REML", ...), rows, "response", TRUE, unconditional = TRUE)
  along("mu", found$fit, found$se.fit)
}

mcycle <- table("mcycle"); air <- table("airquality"); nottem <- table("nottem"); nile <- table("Nile")
whiteside <- table("whiteside"); topo <- table("topo"); coal <- table("discoveries"); lip <- table("lip_cancer")

both <- gam(list(accel ~ s(times, k = 20), ~ s(times, k = 20)), gaulss(b = 0), mcycle)
shapes <- predict(both, type = "terms", se.fit = TRUE, unconditional = TRUE)
both <- predict(both, se.fit = TRUE, unconditional = TRUE)
natural <- summary(lm(accel ~ ns(times, df = 4), mcycle))$coefficients

# Maximum likelihood, with Solar.R integrated out of the rows that lack it.
imputed <- local({
  x <- cbind(1, air$Wind, air$Temp); gone <- is.na(air$Solar.R)
  deviance <- function(p) {
    expected <- x %*% p[5:7]; sds <- exp(p[8:9])
    mean <- x %*% p[1:3] + p[4] * ifelse(gone, expected, air$Solar.R)
    -sum(dnorm(air$Ozone, mean, sqrt(sds[1]^2 + gone * (p[4] * sds[2])^2), TRUE),
         dnorm(air$Solar.R, expected, sds[2], TRUE), na.rm = TRUE)
  }
  ozone <- lm(Ozone ~ Wind + Temp + Solar.R, air); solar <- lm(Solar.R ~ Wind + Temp, air)
  sizes <- list(parscale = c(sqrt(diag(vcov(ozone))), sqrt(diag(vcov(solar))), 0.1, 0.1), reltol = 1e-14)
  start <- c(coef(ozone), coef(solar), log(sigma(ozone)), log(sigma(solar)))
  fit <- optim(start, deviance, method = "BFGS", control = sizes, hessian = TRUE)
  names <- c("Intercept", "Wind", "Temp", "mi(Solar.R)", paste0("Solar.R_", c("Intercept", "Wind", "Temp")))
  figures(fit$par[1:7], sqrt(diag(solve(fit$hessian)))[1:7], names)
})

# BYM2's covariance is a sum of two known matrices. Each is a penalty on a copy of the areas.
areas <- local({
  n <- nrow(lip); W <- matrix(0, n, n)
  for (i in 1:n) W[i, as.integer(strsplit(as.character(lip$neighbours[i]), " ")[[1]])] <- 1
  land <- rowSums(W) > 0
  spread <- diag(n); spread[land, land] <- MASS::ginv((diag(rowSums(W)) - W)[land, land])
  spread[land, land] <- spread[land, land] / exp(mean(log(diag(spread)[land])))
  parts <- eigen(spread, TRUE)
  lip$shared <- parts$vectors[, -n] %*% diag(sqrt(parts$values[-n])); lip$own <- diag(n)
  penalties <- list(shared = list(diag(n - 1)), own = list(diag(n)))
  twice <- lip[c(1:n, 1:n), ]  # gam wants more rows than coefficients, so the copy has no weight.
  fit <- gam(cases ~ outdoor + offset(log(expected)) + shared + own, poisson, rbind(twice, lip),
             weights = rep(c(1, 1e-12, 1e-12), each = n), paraPen = penalties, method = "REML")
  fitted <- predict(fit, lip, "response", TRUE)
  c(figures(coef(fit)[1:2], sqrt(diag(vcov(fit)))[1:2], c("Intercept", "outdoor")), along("mu", fitted$fit, fitted$se.fit))
})

walk <- StructTS(1.0 * nile$value, "level")$model0; walk$Pn[] <- 1e10
level <- KalmanSmooth(1.0 * nile$value, walk)
# An AR(1) beneath noise has an exponential correlation with a nugget.
trend <- summary(gls(value ~ time, nile, corExp(c(2, 0.3), ~time, nugget = TRUE)))$tTable

found <- list(
  mcycle = c(along("mu", both$fit[, 1], both$se.fit[, 1]),
             along("sigma_s(times)", shapes$fit[, 2], shapes$se.fit[, 2])),
  mcycle_mean = smooth(accel ~ s(times, k = 20), mcycle),
  mcycle_ns = figures(natural[, 1], natural[, 2], c("Intercept", sprintf("ns(times, df=4)[%d]", 1:4))),
  whiteside = smooth(Gas ~ Insul + s(Temp, by = Insul), whiteside),
  nottem = smooth(value ~ s(month, bs = "cc", k = 12), nottem, knots = list(month = c(0.5, 12.5))),
  topo = smooth(z ~ te(x, y, k = 6), topo),
  discoveries = smooth(value ~ s(time, k = 20), coal, family = poisson),
  airquality = imputed,
  nile_walk = along("mu", level$smooth[, 1], sqrt(level$var[, 1, 1])),
  nile_ar = figures(trend[, 1], trend[, 2], c("Intercept", "time")),
  lip_cancer = areas
)
if (file.exists(file.path(folder, "large.csv"))) {
  large <- table("large")
  found$gam_seconds <- system.time(gam(y ~ s(a) + s(b) + s(c), data = large))[[3]]
}
jsonlite::write_json(found, file.path(folder, "terms.json"), digits = I(6))
