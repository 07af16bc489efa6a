data {
  int n;
  vector[n] y;
}
transformed data {
  vector[n - 13] w = y[14:] - y[13:n - 1] - y[2:n - 12] + y[:n - 13];
}
parameters {
  vector<lower=-1, upper=1>[2] ma;
  real<lower=0> sigma;
  vector[13] earlier;  // The shocks before the first difference, which make the likelihood exact.
}
model {
  vector[n] shocks;
  shocks[:13] = earlier;
  for (t in 14:n) {
    shocks[t] = w[t - 13] - ma[1] * shocks[t - 1] - ma[2] * (shocks[t - 12] + ma[1] * shocks[t - 13]);
  }
  sigma ~ normal(0, 0.1);
  target += normal_lpdf(shocks | 0, sigma);
}
