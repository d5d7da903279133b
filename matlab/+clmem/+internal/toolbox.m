function folder = toolbox()
    % TOOLBOX The folder that holds +clmem.
    folder = fileparts(fileparts(fileparts(mfilename('fullpath'))));
end
