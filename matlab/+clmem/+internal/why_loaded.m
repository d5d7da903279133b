function [cause, cure] = why_loaded(file)
    % WHY_LOADED Why a MEX file is still in memory after it was cleared, and what to do about that.
    [name, ~, is_locked] = clmem.internal.mex_state(file);
    if clmem_gateway('is_permanent', clmem.internal.encode(file))
        cause = 'g++ gave it unique symbols, for a static variable in an inline function or a template';
        cure = 'Build it with clmem.compile (or -fno-gnu-unique), and restart';
    elseif is_locked
        cause = 'it is locked';
        cure = sprintf('Call its own clean-up, or munlock(''%s'')', name);
    else
        cause = 'something still refers to it';
        cure = 'Clear any handles to the function, or restart';
    end
end
