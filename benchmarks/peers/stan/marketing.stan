data {
  int T, C;
  matrix[T, C] spend;
  vector[T] y;
}
parameters {
  vector<lower=0, upper=1>[C] decay;
  vector<lower=0>[C] half, beta;
  real base;
  real<lower=0> sigma;
}
model {
  matrix[T, C] stock = spend;
  for (t in 2:T) stock[t] += decay' .* stock[t - 1];
  decay ~ beta(2, 2);
  half ~ gamma(3, 1.5);
  beta ~ normal(0, 3);
  base ~ normal(5, 5);
  sigma ~ std_normal();
  y ~ normal(base + (stock ./ (stock + rep_matrix(half', T))) * beta, sigma);
}
