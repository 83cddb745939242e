package dev.agentquota.store.file;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/** Serializes a list of items as one record, with no count or separators. */
final class RecordListCodec {
    interface ItemWriter<T> {
        void write(T item, DataOutputStream out) throws IOException;
    }

    interface ItemReader<T> {
        T read(DataInputStream in) throws IOException;
    }

    private RecordListCodec() {}

    static <T> byte[] encodeItems(Collection<T> items, ItemWriter<T> writer) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream(64);
        try (DataOutputStream out = new DataOutputStream(bytes)) {
            for (T item : items) {
                writer.write(item, out);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }

    static <T> List<T> decodeItems(byte[] bytes, ItemReader<T> reader) {
        List<T> items = new ArrayList<>();
        try (DataInputStream in = new DataInputStream(new ByteArrayInputStream(bytes))) {
            while (in.available() > 0) {
                items.add(reader.read(in));
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return items;
    }
}
