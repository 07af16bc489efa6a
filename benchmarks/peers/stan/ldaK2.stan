data {
  int V;
  int M;
  int N;
  array[N] int w;
  array[N] int doc;
}
parameters {
  array[M] simplex[2] theta;
  array[2] simplex[V] phi;
}
model {
  vector[M] first = to_vector(theta[:, 1]);
  vector[M] second = to_vector(theta[:, 2]);
  target += sum(log(first[doc] .* phi[1][w] + second[doc] .* phi[2][w]));
}
