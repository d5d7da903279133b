function reset_peak(varargin)
    % RESET_PEAK Start every peak again from what is alive now.
    %   CLMEM.RESET_PEAK lets you measure the peak of one stretch of code.
    %
    %   Example:
    %     clmem.reset_peak
    %     % ... run your code ...
    %     s = clmem.stats;
    %     fprintf('it needed %g MiB\n', s.peak_bytes / 2^20);
    %
    %   See also CLMEM.STATS, CLMEM.SCOPE.
    clmem.internal.check_count(nargin, 0, 0, 'clmem.reset_peak');
    clmem_gateway('reset_peak');
end
