package dev.agentquota.ai.model;

import dev.agentquota.Caller;
import dev.agentquota.llm.FinalAnswers;
import dev.agentquota.llm.internal.finalanswer.FinalAnswerState;
import dev.agentquota.llm.internal.meter.ModelCall;
import dev.agentquota.llm.internal.meter.ModelCallOutcome;
import java.util.Objects;
import org.springframework.ai.chat.client.ChatClientResponse;
import org.springframework.ai.chat.model.ChatResponse;

/**
 * Adds to a model call's response its reservation id, and whether its run sent a final request during the call. It adds
 * no tenant or cost, because applications send responses to their customers.
 *
 * @param initialFinalCount the run's final requests before the call
 */
record ResponseMetadataWriter(Caller caller, int initialFinalCount, ModelCallOutcome outcome) {
    private static final String RESERVATION_ID_KEY = "agent-quota.reservation-id";

    static ResponseMetadataWriter startCall(ModelCall call) {
        Caller caller = call.getCaller();
        return new ResponseMetadataWriter(
                caller, FinalAnswerState.countFinalRequests(caller), Objects.requireNonNull(call.getOutcome()));
    }

    @SuppressWarnings("unchecked") // a copy has the type of its original
    <T> T addMetadata(T response) {
        boolean isFinal = FinalAnswerState.countFinalRequests(caller) != initialFinalCount;
        String reservationId = outcome.getReservationId();
        if (!isFinal && reservationId == null) {
            return response;
        }
        if (response instanceof ChatResponse chatResponse) {
            ChatResponse.Builder builder = ChatResponse.builder().from(chatResponse);
            if (isFinal) {
                builder.metadata(FinalAnswers.METADATA_KEY, true);
            }
            // A lower layer knows the reservation of a later attempt.
            if (reservationId != null && !chatResponse.getMetadata().containsKey(RESERVATION_ID_KEY)) {
                builder.metadata(RESERVATION_ID_KEY, reservationId);
            }
            return (T) builder.build();
        }
        return response instanceof ChatClientResponse clientResponse && clientResponse.chatResponse() != null
                ? (T) clientResponse
                        .mutate()
                        .chatResponse(addMetadata(clientResponse.chatResponse()))
                        .build()
                : response;
    }
}
