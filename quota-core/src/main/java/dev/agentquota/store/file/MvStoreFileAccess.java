package dev.agentquota.store.file;

import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.h2.mvstore.SingleFileStore;

/** MVStore's access to one file. */
class MvStoreFileAccess extends SingleFileStore {
    private static final int CACHE_MEGABYTES = 16;

    /** A separate class, so that a store in standby loads no MVStore classes. */
    static final class DefaultFactory implements Supplier<MvStoreFileAccess> {
        @Override
        public MvStoreFileAccess get() {
            return new MvStoreFileAccess();
        }
    }

    MvStoreFileAccess() {
        super(new HashMap<>(Map.of("cacheSize", CACHE_MEGABYTES)));
    }

    /**
     * Always scans the whole file for the latest commit. MVStore's fast search misses the last few commits once space
     * is reused, and its recovery mode, which also scans, would treat a corrupt page as empty.
     */
    @Override
    protected final void readStoreHeader(boolean recoveryMode) {
        super.readStoreHeader(true);
    }
}
