% FIND_A_LEAK Find what a solver leaks, free it, and cure it without changing the solver.
clmem.start;
compile_solvers;
x = 1 + rand(3, 1000, 'single');

% What does each call leave behind, and why?
clmem.watch(@() leaking_solver(x), 5);

% The solver's own cache holds those contexts, so a plain purge can only name it.
clmem.purge;
clmem.purge('mex');

% With reuse, the calls share one context, and all that the cache keeps is kernels.
clmem.reuse(true);
clmem.watch(@() leaking_solver(x), 5);
clmem.reuse(false);
clmem.purge('mex');
