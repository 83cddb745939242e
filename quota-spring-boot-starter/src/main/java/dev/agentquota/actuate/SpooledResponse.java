package dev.agentquota.actuate;

import java.io.BufferedWriter;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.stream.Stream;
import org.springframework.core.io.InputStreamResource;
import org.springframework.core.io.Resource;

/**
 * Writes a response body of any size to a temporary file. The store is then read on the operation's thread rather than
 * on an event loop, and its failure is an error status rather than a truncated body.
 */
final class SpooledResponse {
    private SpooledResponse() {}

    /** The file is deleted when the resource's stream is closed. */
    static Resource spoolText(Stream<String> parts) {
        try {
            FileChannel file = FileChannel.open(
                    Files.createTempFile("agent-quota-report", null),
                    StandardOpenOption.READ,
                    StandardOpenOption.WRITE,
                    StandardOpenOption.DELETE_ON_CLOSE);
            try {
                Writer writer = new BufferedWriter(
                        new OutputStreamWriter(Channels.newOutputStream(file), StandardCharsets.UTF_8));
                parts.forEachOrdered(part -> writePart(writer, part));
                writer.flush();
                return new InputStreamResource(Channels.newInputStream(file.position(0)));
            } catch (IOException | RuntimeException e) {
                file.close();
                throw e;
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void writePart(Writer writer, String part) {
        try {
            writer.write(part);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
