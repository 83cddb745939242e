package dev.agentquota.store;

import java.util.List;

/** The binary form of a {@link StoredRecord}. All stores persist these bytes, so the layout must not change. */
public final class RecordCodec {
    private static final List<RecordKind> KINDS = List.of(RecordKind.values());

    private RecordCodec() {}

    public static byte[] encode(StoredRecord record) {
        BinaryWriter out = new BinaryWriter(256);
        write(record, out);
        return out.toByteArray();
    }

    public static StoredRecord decode(byte[] bytes) {
        return read(new BinaryReader(bytes));
    }

    public static void write(StoredRecord record, BinaryWriter out) {
        ReservationId reservationId = record.reservationId();
        out.writeString(record.quota()).writeString(record.id()).writeBoolean(reservationId != null);
        if (reservationId != null) {
            out.writeLong(reservationId.nodeId()).writeLong(reservationId.sequence());
        }
        CallDetails details = record.details();
        out.writeLong(KINDS.indexOf(record.kind()))
                .writeLong(record.timeMicros())
                .writeLong(record.day())
                .writeString(record.key())
                .writeString(details.tenant())
                .writeString(details.user())
                .writeString(details.agent())
                .writeString(details.run())
                .writeString(details.model())
                .writeString(details.tool())
                .writeString(details.traceId())
                .writeString(details.responseId())
                .writeList(record.amounts(), RecordCodec::writeAmount)
                .writeBoolean(record.estimated())
                .writeLong(record.waitMicros());
    }

    public static RecordAmount readAmount(BinaryReader in) {
        return new RecordAmount(in.readString(), in.readDecimal(), in.readDecimal());
    }

    public static void writeAmount(RecordAmount amount, BinaryWriter out) {
        out.writeString(amount.unit()).writeDecimal(amount.amount()).writeDecimal(amount.creditPaid());
    }

    public static StoredRecord read(BinaryReader in) {
        return new StoredRecord(
                in.readString(),
                in.readString(),
                in.readBoolean() ? new ReservationId(in.readLong(), in.readLong()) : null,
                KINDS.get(in.readInt()),
                in.readLong(),
                in.readLong(),
                in.readString(),
                new CallDetails(
                        in.readString(),
                        in.readString(),
                        in.readString(),
                        in.readString(),
                        in.readString(),
                        in.readString(),
                        in.readString(),
                        in.readString()),
                in.readList(RecordCodec::readAmount),
                in.readBoolean(),
                in.readLong());
    }
}
