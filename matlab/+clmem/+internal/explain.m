function message = explain(growth, name, snapshots)
    % EXPLAIN The answer of clmem.watch, in a few lines.
    switch growth.verdict
        case 'leak'
            lines = [{headline(growth, name)}, causes(growth.leaks)];
        case 'unclear'
            lines = {sprintf('%d calls of %s cannot tell a slow leak from late set-up', growth.calls, name), ...
                     sprintf('  %s, made at %s', clmem.internal.amount(growth.unclear(1)), ...
                             clmem.internal.origin(growth.unclear(1))), ...
                     sprintf('  next: watch it for %d calls', 4 * growth.calls)};
        case 'unseen'
            lines = {sprintf('%s made no OpenCL object that clmem could see in %d calls', name, growth.calls), ...
                     '  if it should have, clear its MEX file and try again, or run clmem.doctor'};
        otherwise
            lines = {sprintf('%s leaks nothing in %d calls', name, growth.calls)};
    end
    lines = [lines, asides(growth, snapshots)];
    message = ['clmem: ' sprintf('%s\n', lines{:})];
end

function line = headline(growth, name)
    what = clmem.internal.inventory(growth.per_call, growth.bytes_per_call);
    if strcmp(what, 'nothing')
        what = clmem.internal.counted(sum([growth.leaks.references]), 'reference');
    end
    line = sprintf('each call of %s leaks %s', name, what);
    if any(mod([growth.leaks.count], 1))
        line = [line ' on average'];
    end
    cost = sum([growth.leaks.count] .* [growth.leaks.context_cost_bytes]);
    if cost > 0
        line = sprintf('%s; contexts take about %s more on the device', line, clmem.internal.bytes(cost));
    end
end

function lines = causes(leaks)
    % What is pinned is only a consequence, so the story starts from contexts and from what is held.
    most = 3;
    is_held = strcmp({leaks.state}, 'held');
    is_context = strcmp({leaks.kind}, 'context');
    pins = is_held & ismember({leaks.context}, {leaks(is_context & ~is_held).key});
    roots = find(is_context | (is_held & ~pins));
    if isempty(roots)
        roots = 1:numel(leaks);
    end
    lines = {};
    for k = roots(1:min(end, most))
        row = leaks(k);
        lines{end + 1} = ['  ' clmem.internal.amount(row) ', made at ' clmem.internal.origin(row)]; %#ok<AGROW>
        if is_held(k)
            lines = [lines, never_released(row)]; %#ok<AGROW>
        else
            lines = [lines, pinned_by(leaks(pins & strcmp({leaks.context}, row.key)), most)]; %#ok<AGROW>
        end
    end
    if numel(roots) > most
        lines{end + 1} = sprintf('  and %s: see w = clmem.watch(...)', ...
                                 clmem.internal.counted(numel(roots) - most, 'smaller leak'));
    end
end

function lines = never_released(row)
    if ~isempty(row.retained_at)
        lines = {['    kept alive by the reference taken at ' row.retained_at], ...
                 ['    fix: balance it with ' row.release_call]};
    elseif row.count == 0 && row.bytes > 0
        lines = {'    fix: each call replaces it with a larger one; check how its size is worked out'};
        return
    elseif row.count == 0
        lines = {['    fix: each call retains it once more; balance that with ' row.release_call]};
    else
        lines = {sprintf('    fix: it is never released; call %s when you are done with it', row.release_call)};
    end
    if strcmp(row.kind, 'event')
        lines{end} = [lines{end} ', or pass NULL for the event'];
    elseif strcmp(row.kind, 'context') && row.count > 0
        lines{end} = [lines{end} ', or share one context with clmem.reuse(true)'];
    end
end

function lines = pinned_by(pins, most)
    if isempty(pins)
        lines = {'    released, but kept alive by other objects; clmem.report names them'};
        return
    end
    lines = cell(1, min(numel(pins), most));
    for k = 1:numel(lines)
        lines{k} = sprintf('    kept alive by %s (%s), made at %s', clmem.internal.amount(pins(k)), ...
                           strjoin(pins(k).chain', ' -> '), pins(k).site);
    end
    lines{end + 1} = sprintf('    fix: call %s when you release the context, or share one context with %s', ...
                             clmem.internal.listed(unique({pins.release_call})), 'clmem.reuse(true)');
end

function lines = asides(growth, snapshots)
    lines = {};
    if ~isempty(growth.setup)
        [counts, bytes] = clmem.internal.tally(growth.setup);
        lines{end + 1} = ['  one-off set-up, which is no leak: ' clmem.internal.inventory(counts, bytes)];
    end
    if ~isempty(growth.cached)
        [counts, bytes] = clmem.internal.tally(growth.cached);
        lines{end + 1} = sprintf('  clmem''s own caches grow by %s a call, up to their limits or clmem.purge', ...
                                 clmem.internal.inventory(counts, bytes));
    end
    contexts = snapshots{end}.totals.created.context - snapshots{2}.totals.created.context;
    if strcmp(growth.verdict, 'clean') && contexts >= growth.calls - 1
        lines{end + 1} = '  each call makes a new context, which takes time; clmem.reuse(true) would save it';
    end
    if snapshots{end}.misuses > snapshots{1}.misuses
        lines{end + 1} = '  it released or used an object that was already gone, which can crash: see clmem.report';
    end
    for k = 1:numel(snapshots{end}.caveats)
        lines{end + 1} = ['  this answer is ' snapshots{end}.caveats{k}]; %#ok<AGROW>
    end
end
