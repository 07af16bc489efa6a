// The forward algorithm, rescaled at each step. stanli has no hmm_marginal.
data {
  int T;
  int K;
  vector[T] y;
}
transformed data {
  real centre = mean(y);
  real spread = 2.5 * sqrt(mean(square(y - centre)));
}
parameters {
  simplex[K] pi1;
  array[K] simplex[K] A;
  ordered[K] mu;
  vector<lower=0>[K] sigma;
}
model {
  matrix[K, K] moves;
  matrix[K, T] fits = -0.5 * square(diag_pre_multiply(inv(sigma), rep_matrix(y', K) - rep_matrix(mu, T)))
    - rep_matrix(log(sigma), T);
  vector[K] p = pi1;
  for (k in 1:K) {
    moves[:, k] = A[k];
  }
  for (t in 2:T) {
    vector[K] logs = log(moves * p) + fits[:, t];
    real total = log_sum_exp(logs);
    p = exp(logs - total);
    target += total;
  }
  mu ~ normal(centre, spread);
  sigma ~ normal(0, spread);
  target += sum(fits[:, 1]);
}
