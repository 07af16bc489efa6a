data {
  int n;
  vector[n] y, x, w;
}
parameters {
  positive_ordered[3] sigma;
  vector[n] mu, seasonal;
  real beta, lambda;
}
model {
  vector[n + 1] totals = append_row(0, cumulative_sum(seasonal));
  sigma ~ student_t(4, 0, 1);
  target += normal_lpdf(totals[13:] - totals[:n - 11] | 0, sigma[1]);
  target += normal_lpdf(mu[2:] | mu[:n - 1], sigma[2]);
  y ~ normal(mu + seasonal + beta * x + lambda * w, sigma[3]);
}
