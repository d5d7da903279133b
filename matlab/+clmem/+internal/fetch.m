function text = fetch(command)
    % FETCH The text that a command of the gateway returns.
    text = clmem.internal.decode(clmem_gateway(command));
end
