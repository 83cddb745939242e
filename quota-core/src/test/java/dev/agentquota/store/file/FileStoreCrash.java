package dev.agentquota.store.file;

import java.nio.file.Path;

/** Simulates {@code kill -9} of a file store for tests in other packages. */
public final class FileStoreCrash {
    private FileStoreCrash() {}

    /** Returns a new directory under {@code root} with the files that the running {@code store} has written so far. */
    public static Path copyFiles(FileStore store, Path directory, Path root) {
        return store.callOnWriterThread(() -> StoreDirectoryCopier.copyFiles(directory, root));
    }
}
