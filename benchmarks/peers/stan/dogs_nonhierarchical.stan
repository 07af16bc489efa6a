data {
  int N;
  int n_dogs;
  matrix[N, 2] X;
  array[N] int dog;
  array[N] int y;
}
parameters {
  vector[2] mu_logit_ab;
  vector<lower=0>[2] sigma_logit_ab;
  cholesky_factor_corr[2] L_logit_ab;
  matrix[n_dogs, 2] z;
}
model {
  matrix[n_dogs, 2] effects = z * diag_pre_multiply(sigma_logit_ab, L_logit_ab);
  vector[n_dogs] log_a = log_inv_logit(mu_logit_ab[1] + effects[:, 1]);
  vector[n_dogs] log_b = log_inv_logit(mu_logit_ab[2] + effects[:, 2]);
  mu_logit_ab ~ logistic(0, 1);
  sigma_logit_ab ~ std_normal();
  L_logit_ab ~ lkj_corr_cholesky(2);
  to_vector(z) ~ std_normal();
  y ~ bernoulli(exp(log_a[dog] .* X[:, 2] + log_b[dog] .* X[:, 1]));
}
