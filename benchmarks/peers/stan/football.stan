data {
  int T, N;
  array[N] int home, away, scored, conceded;
}
parameters {
  real base, edge;
  vector<lower=0>[2] sigma;
  vector[T] attack, defence;
}
model {
  base ~ std_normal();
  edge ~ std_normal();
  sigma ~ std_normal();
  attack ~ normal(0, sigma[1]);
  defence ~ normal(0, sigma[2]);
  scored ~ poisson_log(base + edge + attack[home] - defence[away]);
  conceded ~ poisson_log(base + attack[away] - defence[home]);
}
