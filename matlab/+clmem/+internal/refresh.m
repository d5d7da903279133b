function refresh()
    % REFRESH Have the interpreter notice a new MEX file. Octave takes clmem.diff for a rival of diff meanwhile.
    state = warning('off', 'Octave:shadowed-function');
    restore = onCleanup(@() warning(state));
    rehash();
end
