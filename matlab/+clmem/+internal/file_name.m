function name = file_name(path)
    % FILE_NAME The last part of a path.
    name = path(max([0, find(path == '/')]) + 1:end);
end
