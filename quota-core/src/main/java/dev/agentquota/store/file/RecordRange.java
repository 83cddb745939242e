package dev.agentquota.store.file;

/** An inclusive range of record names. */
record RecordRange(String from, String to) {
    /** Returns the range of records whose {@linkplain RecordNames#of names} start with {@code prefix}. */
    static RecordRange ofPrefix(String prefix) {
        return new RecordRange(prefix, prefix + Character.MAX_VALUE);
    }

    RecordRange withStart(String name) {
        return new RecordRange(name, to);
    }
}
