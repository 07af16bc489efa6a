data {
  int n1;
  int n2;
  matrix[n1, n1] distances;
  matrix[n2, n1] y;
}
parameters {
  real<lower=0> var1;
  real<lower=0> bw1;
  cholesky_factor_corr[n2] L;
  real<lower=1e-5> sigma1;
}
model {
  matrix[n1, n1] near = add_diag(var1 * exp(-bw1 * distances), 1e-5);
  matrix[n2, n2] alike = multiply_lower_tri_self_transpose(L);
  matrix[n2, n1] variances = eigenvalues_sym(alike) * eigenvalues_sym(near)' + sigma1;
  matrix[n2, n1] rotated = eigenvectors_sym(alike)' * y * eigenvectors_sym(near);
  var1 ~ lognormal(0, 1);
  bw1 ~ cauchy(0, 2.5);
  sigma1 ~ lognormal(0, 1);
  L ~ lkj_corr_cholesky(2);
  target += -0.5 * sum(square(rotated) ./ variances + log(variances));
}
