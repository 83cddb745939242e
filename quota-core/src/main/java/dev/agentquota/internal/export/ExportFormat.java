package dev.agentquota.internal.export;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.Reader;
import java.io.UncheckedIOException;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.function.Consumer;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * The framing of an export, in UTF-8 JSON Lines: a header with the version, one line for each entry, and a trailer with
 * the CRC-32C of all earlier lines, so that a truncated or edited file is rejected.
 */
final class ExportFormat {
    private static final String NAME = "agent-quota-state";
    private static final int VERSION = 1;
    private static final int MAX_LINE_LENGTH = 1 << 20;

    private ExportFormat() {}

    /** Writes the header, the entries that {@code producer} supplies, and the trailer. Leaves {@code output} open. */
    static void writeEntries(OutputStream output, Consumer<Consumer<JsonFields>> producer) throws IOException {
        OutputStream buffered = new BufferedOutputStream(output, 1 << 16);
        CRC32C checksum = new CRC32C();
        Consumer<JsonFields> lineWriter = fields -> {
            byte[] line = fields.toJson().getBytes(StandardCharsets.UTF_8);
            checksum.update(line);
            try {
                buffered.write(line);
                buffered.write('\n');
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        };
        lineWriter.accept(new JsonFields().put("format", NAME).put("version", VERSION));
        producer.accept(lineWriter);
        lineWriter.accept(new JsonFields().put("type", "end").put("checksum", checksum.getValue()));
        buffered.flush();
    }

    /** Reads the entries of an export in order. Its methods throw {@link IllegalArgumentException} for invalid input. */
    static final class EntryReader {
        private final Reader reader;
        private final char[] buffer = new char[1 << 14];
        private final CRC32C checksum = new CRC32C();
        private int bufferIndex;
        private int bufferLength;
        private long lineNumber;

        EntryReader(InputStream input) {
            reader = new InputStreamReader(input, StandardCharsets.UTF_8.newDecoder());
        }

        long getLineNumber() {
            return lineNumber;
        }

        /** Returns the next entry, or null once after a valid trailer. */
        @Nullable
        JsonFields readEntry() {
            if (lineNumber == 0) {
                checkHeader(readObject());
            }
            long expectedChecksum = checksum.getValue();
            JsonFields fields = readObject();
            if (!fields.getText("type").equals("end")) {
                return fields;
            }
            if (fields.getLong("checksum", 0, Long.MAX_VALUE) != expectedChecksum) {
                throw new IllegalArgumentException("the checksum does not match, so the file was edited or is corrupt");
            }
            for (String line = readLine(); line != null; line = readLine()) {
                if (!line.isBlank()) {
                    throw new IllegalArgumentException("there is data after the line of type 'end'");
                }
            }
            return null;
        }

        private static void checkHeader(JsonFields header) {
            if (!NAME.equals(header.members().get("format"))) {
                throw new IllegalArgumentException("it is not the header that exportState writes");
            }
            long version = header.getLong("version", 0, Integer.MAX_VALUE);
            if (version != VERSION) {
                throw new IllegalArgumentException(
                        "the export has version " + version + ", but this release reads only version " + VERSION);
            }
        }

        private JsonFields readObject() {
            String line = readLine();
            if (line == null) {
                throw new IllegalArgumentException("the input is truncated: it has no line of type 'end'");
            }
            checksum.update(line.getBytes(StandardCharsets.UTF_8));
            return JsonLineParser.parseLine(line);
        }

        /** Unlike {@link java.io.BufferedReader#readLine}, bounds the line's length. Returns null at the end of the input. */
        private @Nullable String readLine() {
            lineNumber++;
            StringBuilder line = new StringBuilder();
            while (fillBuffer()) {
                int startIndex = bufferIndex;
                while (bufferIndex < bufferLength && buffer[bufferIndex] != '\n') {
                    bufferIndex++;
                }
                if (line.append(buffer, startIndex, bufferIndex - startIndex).length() > MAX_LINE_LENGTH) {
                    throw new IllegalArgumentException("the line has more than " + MAX_LINE_LENGTH + " characters");
                }
                if (bufferIndex < bufferLength) {
                    bufferIndex++;
                    return line.toString().stripTrailing();
                }
            }
            return line.isEmpty() ? null : line.toString();
        }

        private boolean fillBuffer() {
            try {
                if (bufferIndex == bufferLength) {
                    bufferIndex = 0;
                    bufferLength = Math.max(0, reader.read(buffer));
                }
                return bufferLength > 0;
            } catch (CharacterCodingException e) {
                throw new IllegalArgumentException("this line or a later one is not valid UTF-8", e);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }
}
