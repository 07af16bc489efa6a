data {
  int A, T;
  matrix[A, T] exposure;
  array[A, T] int deaths;
}
transformed data {
  vector[A * T] log_exposure = to_vector(log(exposure)');
  array[A * T] int counts = to_array_1d(deaths);
}
parameters {
  vector[A] a;
  simplex[A] b;
  real drift;
  real<lower=0> sigma;
  vector[T - 1] steps;
}
model {
  vector[T] k = append_row(0, cumulative_sum(steps));
  a ~ normal(-5, 5);
  drift ~ std_normal();
  sigma ~ std_normal();
  steps ~ normal(drift, sigma);
  counts ~ poisson_log(log_exposure + to_vector(rep_matrix(a', T) + k * b'));
}
