package dev.agentquota.soak;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** The event log of one process. Each line is one unbuffered write, so {@code kill -9} loses no written line. */
final class SoakLog {
    private static final String FILE_SUFFIX = ".journal";

    private final OutputStream output;

    SoakLog(Path runDirectory, String name) throws IOException {
        // A FileChannel would be closed when a writing thread is interrupted.
        output = new FileOutputStream(runDirectory.resolve(name + FILE_SUFFIX).toFile(), true);
    }

    void writeEntry(SoakLogEntry.EventType type, String subject, Object detail) {
        writeEntry(new SoakLogEntry(System.currentTimeMillis(), type, subject, detail.toString()));
    }

    void writeEntry(SoakLogEntry entry) {
        try {
            output.write(entry.toLogLine().getBytes(StandardCharsets.UTF_8));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    void writeEntry(SoakLogEntry.EventType type, Object detail) {
        writeEntry(type, "-", detail);
    }

    /** Reads the entries of all logs in {@code runDirectory}. */
    static List<SoakLogEntry> readEntries(Path runDirectory) throws IOException {
        List<SoakLogEntry> entries = new ArrayList<>();
        try (DirectoryStream<Path> files = Files.newDirectoryStream(runDirectory, "*" + FILE_SUFFIX)) {
            for (Path file : files) {
                Files.readAllLines(file).forEach(logLine -> entries.add(SoakLogEntry.parse(logLine)));
            }
        }
        return entries;
    }
}
