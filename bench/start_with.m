function guard = start_with(fixture)
    % START_WITH Attach clmem, and put one of the tests' MEX files on the path until the guard is cleared.
    root = fileparts(fileparts(mfilename('fullpath')));
    addpath(fullfile(root, 'matlab'));
    [~] = clmem.start();
    folder = tempname();
    mkdir(folder);
    source = fullfile(root, 'tests', 'fixtures', 'toolbox', [fixture '.c']);
    file = clmem.compile(source, 'output', fullfile(folder, fixture));
    addpath(folder);
    guard = onCleanup(@() remove(file, folder));
end

function remove(file, folder)
    delete(file);
    rmdir(folder);
end
