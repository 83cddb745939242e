package dev.agentquota.store.file;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;

final class StoreDirectoryCopier {
    private StoreDirectoryCopier() {}

    /** Copies a store's files as a crash at this moment would leave them. No write may be in progress. */
    static Path copyFiles(Path directory, Path root) {
        try {
            Path copy = Files.createTempDirectory(root, "copy");
            try (Stream<Path> files = Files.list(directory)) {
                for (Path file : files.toList()) {
                    Files.copy(file, copy.resolve(file.getFileName()));
                }
            }
            return copy;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
