% PURGE_BETWEEN_RUNS Give the device's memory back after each run of a study. Afterwards, try clmem.plot.
clmem.start;
compile_solvers;

for members = [2e4 4e4 8e4]
    guard = clmem.scope(sprintf('%d members', members));
    y = 1 + rand(3, members, 'single');
    for time = 1:5
        y = managed_solver(y);
    end
    clear guard;

    clmem.purge;
    totals = clmem.stats;
    fprintf('After %d members: %d contexts and %d bytes\n', members, totals.live.context, totals.live_bytes);
end
