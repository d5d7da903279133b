function [name, is_loaded, is_locked] = mex_state(file)
    % MEX_STATE The function that a MEX file provides, whether the file is in memory, and whether it is locked.
    [folder, name] = fileparts(file);
    packages = regexp(folder, '(/\+[^/]+)+$', 'match', 'once');
    if ~isempty(packages)
        name = [strrep(packages(3:end), '/+', '.') '.' name];
    end
    is_loaded = clmem_gateway('is_loaded', clmem.internal.encode(file));
    is_locked = is_loaded && mislocked(name);
end
