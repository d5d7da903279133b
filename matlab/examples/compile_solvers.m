function compile_solvers()
    % COMPILE_SOLVERS Compile the two example solvers into a temporary folder, unless they are on the path.
    %   Example:
    %     compile_solvers
    %     y = managed_solver(ones(3, 10, 'single'));
    if exist('leaking_solver', 'file') == 3 && exist('managed_solver', 'file') == 3
        return
    end
    examples = fileparts(mfilename('fullpath'));
    folder = tempname();
    mkdir(folder);
    clmem.compile(fullfile(examples, 'leaking_solver.cpp'), 'output', fullfile(folder, 'leaking_solver'));
    clmem.compile(fullfile(examples, 'managed_solver.c'), 'output', fullfile(folder, 'managed_solver'));
    addpath(folder);
end
