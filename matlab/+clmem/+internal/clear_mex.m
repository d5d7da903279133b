function was_unloaded = clear_mex(file)
    % CLEAR_MEX Clear one MEX file, unless it is locked. `clear mex` would take all in MATLAB and none in Octave.
    [name, was_loaded, is_locked] = clmem.internal.mex_state(file);
    if was_loaded && ~is_locked
        clear_function(name);
    end
    [~, is_loaded] = clmem.internal.mex_state(file);
    was_unloaded = was_loaded && ~is_loaded;
end

function clear_function(varargin)
    % Here no variable can have the function's name.
    clear(varargin{1});
end
