data {
  int N;
  int K;
  matrix[N, K] X;
  vector[N] y;
  int J;
  array[N] int county_idx;
}
parameters {
  vector[J] alpha_raw;
  vector[K] beta;
  real mu_alpha;
  real<lower=0> sigma_alpha;
  real<lower=0> sigma_y;
}
model {
  vector[J] alpha = mu_alpha + sigma_alpha * alpha_raw;
  alpha_raw ~ std_normal();
  beta ~ normal(0, 10);
  mu_alpha ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_y ~ std_normal();
  y ~ normal_id_glm(X, alpha[county_idx], beta, sigma_y);
}
