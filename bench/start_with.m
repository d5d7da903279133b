function [guard, folder] = start_with(fixture)
    % START_WITH Attach clmem, and put one of the tests' MEX files on the path until the guard is cleared.
    root = fileparts(fileparts(mfilename('fullpath')));
    addpath(fullfile(root, 'matlab'));
    [~] = clmem.start();
    [folder, guard] = clmem.internal.scratch_folder();
    source = fullfile(root, 'tests', 'fixtures', 'toolbox', [fixture '.c']);
    [~] = clmem.compile(source, 'output', fullfile(folder, fixture));
    addpath(folder);
end
