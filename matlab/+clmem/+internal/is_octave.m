function answer = is_octave()
    % IS_OCTAVE True in Octave, false in MATLAB.
    answer = exist('OCTAVE_VERSION', 'builtin') ~= 0;
end
