data {
  int N, J;
  array[J] int factor;
  matrix[N, J] y;
}
parameters {
  vector[J] nu;
  vector<lower=0>[J] loading, psi;
  cholesky_factor_corr[2] L;
  matrix[N, 2] z;
}
transformed parameters {
  matrix[N, 2] scores = z * L';
}
model {
  nu ~ normal(0, 10);
  loading ~ normal(0, 2);
  psi ~ normal(0, 2);
  L ~ lkj_corr_cholesky(2);
  to_vector(z) ~ std_normal();
  for (j in 1:J) y[:, j] ~ normal(nu[j] + loading[j] * scores[:, factor[j]], psi[j]);
}
