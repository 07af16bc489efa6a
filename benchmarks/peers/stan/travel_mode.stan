data {
  int N, J;
  matrix[N, J] cost, time;
  array[N] int y;
}
transformed data {
  matrix[N, J] chosen = rep_matrix(0, N, J);
  for (n in 1:N) chosen[n, y[n]] = 1;
}
parameters {
  vector[J - 1] constants;
  vector[2] beta;
}
model {
  matrix[N, J] utility = rep_matrix(append_row(0, constants)', N) + beta[1] * cost + beta[2] * time;
  constants ~ normal(0, 2);
  beta ~ normal(0, 2);
  target += sum(chosen .* utility) - sum(log(exp(utility) * rep_vector(1, J)));
}
