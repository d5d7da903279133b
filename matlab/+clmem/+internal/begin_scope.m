function guard = begin_scope(name, location)
    % BEGIN_SCOPE Begin a scope that lasts as long as GUARD.
    token = clmem_gateway('begin_scope', clmem.internal.encode(name), clmem.internal.encode(location));
    guard = onCleanup(@() clmem_gateway('end_scope', token));
end
