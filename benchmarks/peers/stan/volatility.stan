data {
  int T;
  vector[T] y;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[T] z;
}
transformed parameters {
  vector[T] h = sigma * z;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2:T) h[t] += phi * h[t - 1];
}
model {
  mu ~ normal(0, 5);
  sigma ~ std_normal();
  z ~ std_normal();
  y ~ normal(0, exp((mu + h) / 2));
}
