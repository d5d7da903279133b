function varargout = clmem_gateway(varargin) %#ok<STOUT>
    % CLMEM_GATEWAY Stand in for the toolbox's MEX file until it has been built. Not public.
    %   Example:
    %     clmem.build
    error('clmem:notBuilt', 'The clmem toolbox is not built yet. Run clmem.build, or `make matlab` in a shell.');
end
