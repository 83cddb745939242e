package dev.agentquota.sample;

import dev.agentquota.annotation.AgentPriority;
import org.springframework.http.MediaType;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/**
 * The helpdesk's HTTP API. The starter maps an uncaught refusal to a 429. A real product takes the customer from the
 * authenticated user, not from a request parameter.
 */
@RestController
@AgentPriority(tenant = "#customer")
class HelpdeskController {
    private final ChatAgent chat;
    private final ResearchAgent research;

    HelpdeskController(ChatAgent chat, ResearchAgent research) {
        this.chat = chat;
        this.research = research;
    }

    @PostMapping(path = "/chat", produces = MediaType.TEXT_PLAIN_VALUE)
    String handleChat(@RequestParam(defaultValue = "acme") String customer, @RequestParam String question) {
        return chat.answerQuestion(question) + "\n";
    }

    @PostMapping(path = "/research", produces = MediaType.TEXT_PLAIN_VALUE)
    String handleResearch(@RequestParam(defaultValue = "acme") String customer, @RequestParam String question) {
        return research.investigateQuestion(question) + "\n";
    }
}
