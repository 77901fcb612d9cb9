-- The rows ARGV of each table in KEYS, as of one moment. Unlike MULTI, this works while Redis is out of memory.
local tables = {}
for index, key in ipairs(KEYS) do
    tables[index] = {}
    for place, row in ipairs(ARGV) do
        tables[index][place] = redis.call('HGET', key, row)
    end
end
return tables
