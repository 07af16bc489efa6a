data {
  int T;
  int K;
  int M;
  vector[T] y;
  matrix[T, M] u;
}
parameters {
  simplex[K] pi1;
  matrix[K, M] w;
  matrix[K, M] b;
  vector<lower=0>[K] sigma;
}
model {
  matrix[K, T] scores = w * u';
  matrix[K, T] fits = -0.5 * square(diag_pre_multiply(inv(sigma), rep_matrix(y', K) - b * u'))
    - rep_matrix(log(sigma), T);
  vector[K] forward = log(pi1) + fits[:, 1];
  for (t in 2:T) {
    forward = log_sum_exp(forward + log_softmax(scores[:, t])) + fits[:, t];
  }
  to_vector(w) ~ normal(0, 5);
  to_vector(b) ~ normal(0, 5);
  sigma ~ normal(0, 3);
  target += log_sum_exp(forward);
}
