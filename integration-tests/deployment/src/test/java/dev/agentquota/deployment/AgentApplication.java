package dev.agentquota.deployment;

import dev.agentquota.annotation.AgentRun;
import java.util.stream.Collectors;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Import;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** Runs a two-round tool loop in three ways: blocking, streamed and as a background job. It works on either web stack. */
@SpringBootConfiguration(proxyBeanMethods = false)
@EnableAutoConfiguration
@EnableAsync
@Import({AgentApplication.Agent.class, AgentApplication.AgentController.class})
public class AgentApplication {
    static final String JOB_FINISHED = "The job finished: ";

    public static void main(String[] args) {
        SpringApplication.run(AgentApplication.class, args);
    }

    static class Handbook {
        @Tool(description = "Searches the handbook")
        String search() {
            return "A page.";
        }
    }

    static class Agent {
        private final ChatClient client;

        Agent(ChatClient.Builder builder) {
            client = builder.defaultTools(new Handbook()).build();
        }

        String answerQuestion(String question) {
            return client.prompt(question).call().content();
        }

        Mono<String> streamAnswer(String question) {
            return client.prompt(question).stream().content().collect(Collectors.joining());
        }

        @Async
        @AgentRun
        void runJob() {
            System.out.println(JOB_FINISHED + answerQuestion("job"));
        }
    }

    @RestController
    static class AgentController {
        private final Agent agent;

        AgentController(Agent agent) {
            this.agent = agent;
        }

        @GetMapping("/loop")
        Mono<String> runToolLoop() {
            return Mono.fromCallable(() -> agent.answerQuestion("loop")).subscribeOn(Schedulers.boundedElastic());
        }

        @GetMapping("/stream")
        Mono<String> streamToolLoop() {
            return agent.streamAnswer("stream");
        }

        @GetMapping("/job")
        String startJob() {
            agent.runJob();
            return "started";
        }
    }
}
