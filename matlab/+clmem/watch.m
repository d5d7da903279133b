function result = watch(varargin)
    % WATCH Run a function several times and say what each call leaks.
    %   CLMEM.WATCH(F, N) calls F() N times, 5 by default and at least 3. It tells one-off set-up
    %   from growth with each call, and prints how much leaks, where it is made, what keeps it alive
    %   and the fix. The calls run in the scope 'watch', and their results are dropped.
    %
    %   W = CLMEM.WATCH(...) returns a struct and prints nothing:
    %     verdict          'leak', 'clean', 'unclear' (try more calls) or 'unseen' (no OpenCL object)
    %     bytes_per_call   what leaks with each call
    %     per_call         the same in objects: per_call.context, per_call.buffer, ...
    %     leaks            rows as in CLMEM.SNAPSHOT, with the growth for each call
    %     setup            rows for what was made once and then stayed level
    %     unclear          rows that grew too seldom to tell
    %     cached           rows that grow inside clmem's own bounded caches
    %     message          the text that would have been printed
    %
    %   Example:
    %     x = rand(2, 1000, 'single');
    %     clmem.watch(@() sum(x), 5)   % put your solver in place of sum
    %
    %   See also CLMEM.REPORT, CLMEM.DIFF, CLMEM.REUSE, CLMEM.RECLAIM.
    clmem.internal.check_count(nargin, 1, 2, 'clmem.watch(@() solver(x)) or clmem.watch(@() solver(x), calls)');
    subject = varargin{1};
    if ~isa(subject, 'function_handle')
        error('clmem:badArgument', 'clmem.watch needs a function to call. Write clmem.watch(@() solver(x), 5).');
    end
    calls = 5;
    if nargin > 1
        calls = varargin{2};
    end
    if ~(isnumeric(calls) && isscalar(calls) && isreal(calls) && calls >= 3 && calls <= 1e5 && calls == fix(calls))
        error('clmem:badArgument', ['The number of calls must be a whole number from 3 to 100000. ' ...
                                    'Fewer cannot tell set-up from growth.']);
    end

    location = clmem.internal.location(dbstack(1));
    snapshots = cell(1, double(calls) + 1);
    snapshots{1} = clmem.snapshot();
    for k = 2:numel(snapshots)
        call_once(subject, location);
        snapshots{k} = clmem.snapshot();
    end
    if ~snapshots{end}.reliable
        error('clmem:failed', 'clmem has stopped counting (%s). Restart and try again.', ...
              strjoin(snapshots{end}.caveats, '; '));
    end

    growth = clmem.internal.growth(snapshots);
    growth.message = clmem.internal.explain(growth, func2str(subject), snapshots);
    if nargout > 0
        result = growth;
    else
        fprintf('%s', growth.message);
    end
end

function call_once(subject, location)
    % A workspace of its own, so that a result in ans is gone before the next snapshot.
    guard = clmem.internal.begin_scope('watch', location); %#ok<NASGU>
    subject();
end
