% USE_THE_MANAGER The same ODE ensemble on clmem's persistent context, program cache and buffer pool.
clmem.start;
compile_solvers;
x = 1 + rand(3, 1000, 'single');

clmem.watch(@() managed_solver(x), 5);

% Nearby starting points drift apart.
y = x;
for time = 1:20
    y = managed_solver(y);
end
fprintf('The spread of the ensemble grew from %.2f to %.2f\n', std(x(1, :)), std(y(1, :)));

% One context, one build and one buffer served all those calls.
clmem.report;
